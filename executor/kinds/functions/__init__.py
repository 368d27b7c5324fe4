"""Function tools: finding them in the deployment's modules, and running them under a deadline."""
