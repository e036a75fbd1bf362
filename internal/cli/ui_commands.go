package cli

func uiCommands() []command { return nil }
