"""What machines there are: catalogs from a cloud or a file, and what live nodes have shown."""
