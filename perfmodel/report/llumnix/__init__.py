"""The report of the K-tier Llumnix reproduction."""
