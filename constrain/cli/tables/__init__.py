"""Tables in CSV, JSON Lines and Parquet files."""
