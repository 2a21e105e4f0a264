package wakeup

// Journey is a Search.
//
// Deprecated: Use Search.
type Journey = Search

// Nudge is a BackgroundWake.
//
// Deprecated: Use BackgroundWake.
type Nudge = BackgroundWake

// ErrSleepless is ErrNoAutostop.
//
// Deprecated: Use ErrNoAutostop.
var ErrSleepless = ErrNoAutostop
