"""One module per subcommand, with `add_arguments` and `run`.

Each imports torch and the models inside `run`, so that `viper --help` answers at once.
"""
