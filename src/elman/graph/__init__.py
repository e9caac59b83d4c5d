"""A step as a graph: its nodes, and how it is traced, sized, rewritten, differentiated and evaluated."""
