"""Sending a job to its tasks as the submitter holds it, with all that was set since its import.

own_code.py tells the user's modules from libraries, sending.py pickles the former by value,
receiving.py rebuilds them in a task, and environment.py deals with environment variables.
"""
