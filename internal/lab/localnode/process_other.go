//go:build !linux

package localnode

import "errors"

func watchStranger(int) (*process, error) { return nil, errors.ErrUnsupported }
