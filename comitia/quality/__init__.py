"""Is the work good, is one variant better than another, and is it worth what it costs?"""
