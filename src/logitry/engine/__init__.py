"""Scheduling and the rules of a request. Nothing here touches a tensor or knows a backend's library."""
