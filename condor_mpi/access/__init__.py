"""The access point's side: submitting, following and controlling jobs."""
