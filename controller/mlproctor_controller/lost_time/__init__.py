"""The record of how much of each run's clock the service wasted. Status and blame follow from it."""
