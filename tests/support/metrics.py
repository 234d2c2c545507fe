"""Scrape the service's Prometheus metrics."""

from prometheus_client.parser import text_string_to_metric_families


def scrape_metrics(client):
    """Return each sample's value by `(name, *label_values)`, with the labels sorted by name."""
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    return {
        (sample.name, *(sample.labels[name] for name in sorted(sample.labels))): sample.value
        for family in families
        for sample in family.samples
    }
