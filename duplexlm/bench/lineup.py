from duplexlm.bench.catalog import SystemCatalog as Lineup

__all__ = ["Lineup"]
