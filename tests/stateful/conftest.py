from tests.nodes.conftest import one_major_in_turn

__all__ = ["one_major_in_turn"]
