"""The routes of operators, teams, auditors and reviewers: one file for each resource, with its models and its calls.

The gateway serves these models, and `client.AdminClient` reads them. The package is private. Only the platform's own
packages use it, and they bring the pydantic 2.12 that it needs.

Commands call this client and never name a route. Receipts and bundles pass through no model, so they reach the
verifier as the service sent them.
"""
