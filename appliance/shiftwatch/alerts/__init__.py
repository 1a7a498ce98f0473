"""Delivers event messages from the outbox to notification services, webhooks and MQTT."""
