package mount

func remoteKinds() []kind { return nil }
