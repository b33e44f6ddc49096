"""Work that no request asks for. It runs beside the API, which is there even when no worker is."""
