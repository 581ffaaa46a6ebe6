"""The task format, the protocol, admission checks and the starter tasks.

It reaches nothing itself. The command that runs it hands preparation a platform, and admission a way to grade.
"""
