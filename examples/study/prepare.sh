#!/bin/sh
seq 4 >mesh.dat
