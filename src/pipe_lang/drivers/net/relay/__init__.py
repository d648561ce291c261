"""An inspected child's connections end here, and each request in them passes the gate."""
