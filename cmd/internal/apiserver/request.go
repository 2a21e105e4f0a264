package apiserver

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"rouse/internal/model/api"
	"rouse/internal/model/machine"
)

func readBody(r *http.Request) ([]byte, error) {
	most := maxRequestBytes
	if strings.HasSuffix(r.Pattern, "/releases") {
		most = maxReleaseBytes
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, int64(most)+1))
	if len(body) > most {
		return nil, &api.Error{
			Message:    fmt.Sprintf("the request's body is over %d MiB", most>>20),
			HTTPStatus: http.StatusRequestEntityTooLarge,
		}
	}
	if err != nil {
		return nil, machine.Errorf(machine.ErrInvalid, "the request's body did not arrive: %w", err)
	}
	return body, nil
}

// readJSON decodes a request's body. An empty body gives the zero value.
func readJSON[T any](r *http.Request) (value T, err error) {
	body, err := readBody(r)
	if err != nil {
		return value, err
	}
	return decodeJSON[T](body)
}

func decodeJSON[T any](body []byte) (value T, err error) {
	if len(bytes.TrimSpace(body)) == 0 {
		return value, nil
	}
	err = json.Unmarshal(body, &value)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		jsonType := strings.Fields(wrong.Value)[0] // the rest is the value, which may be a secret
		err = fmt.Errorf("%q cannot be a JSON %s", strings.ReplaceAll(wrong.Field, "Config.", ""), jsonType)
	}
	if err != nil {
		return value, machine.Errorf(machine.ErrInvalid, "the request's JSON is not valid: %w", err)
	}
	return value, nil
}

func queryInt(r *http.Request, name string, fallback, most int) (int, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return fallback, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return 0, machine.Errorf(machine.ErrInvalid, "%s is %q: it must be a whole number", name, text)
	}
	return min(n, most), nil
}

func queryBool(r *http.Request, name string) bool {
	value, _ := strconv.ParseBool(r.URL.Query().Get(name))
	return value
}
