"""Satellite products as they are downloaded: several files, and metadata that says what they mean."""
