package tasks

import "golang.org/x/sync/errgroup"

// Each calls act for 16 things at a time, and returns their errors.
func Each[T any](things []T, act func(T) error) []error { return EachUpTo(16, things, act) }

// EachUpTo is Each with another number at a time.
func EachUpTo[T any](atOnce int, things []T, act func(T) error) []error {
	var group errgroup.Group
	group.SetLimit(atOnce)
	errs := make([]error, len(things))
	for i, thing := range things {
		group.Go(func() error {
			errs[i] = act(thing)
			return nil
		})
	}
	_ = group.Wait() // the errors are kept above
	return errs
}
