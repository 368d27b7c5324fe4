"""Runs stored code that may import an environment's packages.

In the server, `launcher` starts one `supervisor` process for each environment. The supervisor never imports a
package. It forks the `template`, which confines itself (`confine`, `seccomp`), imports the packages (`libraries`)
and forks the workers, which run a `program`. Nothing that the template says after its first import is trusted:
the supervisor learns of each new process, thread, file and write from the kernel (`notifications`, `quotas`).
"""
