"""The topics' events by run, so that reading one run costs the same however much else is stored.

Like the graph, it is a view of the topics: it follows their deletions, and is built again if it is deleted, is damaged
or no longer matches them.
"""
