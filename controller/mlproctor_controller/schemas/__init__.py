"""What workers share with the controller. Nothing here knows SQL."""
