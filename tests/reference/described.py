"""The base of every reference layer, loss and optimizer."""


class Described:
    """Remembers how it was spelled, so that its fastnn twin can be made by the same call."""

    def __new__(cls, *args, **options):
        self = super().__new__(cls)
        self.args, self.options = args, options
        return self

    def __str__(self):
        def spell(value):
            if isinstance(value, list | tuple):
                return f"({','.join(map(spell, value))})"
            return f"{value:.3g}" if isinstance(value, float) else str(value)

        options = [f"{name}={spell(value)}" for name, value in self.options.items()]
        return type(self).__name__ + spell([*self.args, *options])
