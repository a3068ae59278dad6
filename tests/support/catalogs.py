"""A small catalog with one machine of each kind, and a cluster file that chooses from it."""

from autoscalerd.catalog.csv_file import parse_offerings

CSV = """\
instance_type,family,zone,market,cpus,memory_gib,gpus,accelerator,arch,current_generation,burstable,price_per_hour
m.large,m,,on-demand,4,16,0,,x86_64,true,false,0.2
m.large,m,,spot,4,16,0,,x86_64,true,false,0.08
m.huge,m,,on-demand,32,128,0,,x86_64,true,false,1.5
m.metal,m,,on-demand,96,384,0,,x86_64,true,false,4.6
arm.large,arm,,on-demand,4,16,0,,arm64,true,false,0.16
t.small,t,,on-demand,2,2,0,,x86_64,true,true,0.02
old.large,old,,on-demand,4,15,0,,x86_64,false,false,0.19
g.large,g,,on-demand,4,16,1,L4,x86_64,true,false,0.8
oldg.large,oldg,,on-demand,4,16,1,A10G,x86_64,false,false,1
"""
CATALOG = parse_offerings(CSV, "offerings.csv")


def cluster_file(requirements, provider="process", **keys):
    workers = {"requirements": requirements, **keys}
    return {
        "cluster_name": "demo",
        "provider": {"type": provider},
        "max_workers": 20,
        "available_node_types": {"workers": workers},
    }
