package cli

func toolCommands() []command { return nil }
