"""The blocking and the asyncio client, and what they share."""
