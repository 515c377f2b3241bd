"""Results on disk: records, manifests, identity and provenance. No torch."""
