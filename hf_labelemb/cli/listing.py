"""`labelemb list`."""

from typing import Annotated, Literal

from typer import Argument, Option

from hf_labelemb.cli.display import print_table


def list_choices(
    topic: Annotated[Literal["models", "settings"], Argument(help="What to list.")] = "models",
    preset: Annotated[str | None, Option(help="Show this preset's settings.")] = None,
    name: Annotated[str | None, Option("--architecture", help="Show this architecture's settings.")] = None,
) -> None:
    """Show the architectures and recipes, or the settings and their values."""
    from hf_labelemb.models.registry import ARCHITECTURES, architecture
    from hf_labelemb.training.recipes import recipes
    from hf_labelemb.training.settings import presets_for, resolve

    if topic == "settings":
        settings = resolve({"preset": preset, "architecture": name})
        config_class = architecture(settings.architecture).config_class
        defaults = {key: getattr(config_class, key) for key in config_class.settings()} | dict.fromkeys(
            ("window", "logit_scale"), "from the data"
        )
        rows = [(key, str(value)) for key, value in sorted((defaults | settings.flat()).items())]
        print_table(f"Settings of {settings.architecture} under {settings.preset}", ["setting", "value"], rows)
        return
    entries = [
        (entry.name, entry.use, ", ".join(presets_for(entry.name)), "yes" if entry.edits_labels else "by hot update")
        for entry in ARCHITECTURES.values()
    ]
    print_table("Architectures", ["name", "use it for", "presets", "new labels"], entries)
    zoo = [
        (title, recipe.summary, recipe.settings["preset"], recipe.hub.id if recipe.hub else "give DATA")
        for title, recipe in recipes().items()
    ]
    print_table("Recipes", ["name", "classifies", "preset", "data"], zoo)
