"""Groups, from the access point: when to use one, how to queue it, and how to keep it one job."""
