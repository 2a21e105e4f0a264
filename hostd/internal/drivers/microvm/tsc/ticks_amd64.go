package tsc

func ticks() uint64
