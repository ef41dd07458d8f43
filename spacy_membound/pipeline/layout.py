"""Going: use `planning.route`."""

from typing import Any

from ..planning.route import Route, signature

__all__ = ["signature"]


class Layout:
    def __init__(self, route: Route) -> None:
        self.route, self.pipes, self.routes = route, route.pipes, route.classifiers
        self.others, self.reads_store = route.others, route.reads_store

    def trained(self, exclude: Any) -> list[str]:
        return list(self.route.training(exclude).trained)

    def obstacle(self, exclude: Any, annotates: Any) -> str | None:
        return self.route.training(exclude, annotates).obstacle
