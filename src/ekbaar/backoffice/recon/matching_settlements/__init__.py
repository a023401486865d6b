"""Match each settlement line with its journal, check its fee, and book each batch."""
