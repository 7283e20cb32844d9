"""All that knows the Messages API: requests, replies, schemas, errors, prices and batches."""
