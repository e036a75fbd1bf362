package mount

func overlayKinds() []kind { return nil }
