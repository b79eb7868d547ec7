"""Many doors, one roster: an administration host publishes it through NATS JetStream, and takes the events back."""
