package mount

func storeKinds() []kind { return nil }
