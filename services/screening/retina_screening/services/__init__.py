"""The service layer. A function that takes a `Database` or an `AppContext` owns its transactions."""
