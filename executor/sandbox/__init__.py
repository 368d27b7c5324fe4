"""Where stored code runs.

In the server: `pool` lends out workers, `launcher` starts and stops them, `session` talks to one.
In the template process and its workers, which never import Django: everything else.
"""
