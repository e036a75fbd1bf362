package cli

func storeCommands() []command { return nil }
