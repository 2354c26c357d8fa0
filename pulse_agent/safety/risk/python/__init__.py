"""Reading Python code for what it does to files, processes and the network."""
