package cli

func doctorCommands() []command { return nil }
