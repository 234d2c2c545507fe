"""Sending of events to webhooks, and of final reports to a PACS."""
