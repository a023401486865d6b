"""Programs that use Ekbaar from outside."""
