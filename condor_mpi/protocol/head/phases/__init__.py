"""The phases of an attempt. Delivery, which comes between the last two, is in `files/`."""
