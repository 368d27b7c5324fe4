"""Runs stored Python code in confined worker processes.

In the server, `client` sends a request to a worker, `pool` lends out workers, and `launcher` starts and stops
them. The other modules run in the template process and the workers forked from it, and never import Django.

Two layers hold the code in. The language is restricted by `transformer` at compile time, and by
`runtime_guards` and `modules` at run time. The process is restricted by `confine` and `seccomp`.

Tools that have an environment run under `packages`, where the process alone is restricted.
"""
