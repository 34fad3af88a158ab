"""`viper train`: loads the models and runs the training loop for each stage. Needs the `train` extra."""
