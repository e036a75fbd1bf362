package process

func withholdAtOnce() bool { return false }
