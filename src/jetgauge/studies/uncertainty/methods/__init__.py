"""One module for each training method. The rule train_NAME calls NAME.train_model."""
