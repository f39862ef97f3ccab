apiVersion: v2
name: imagepullsecrets
description: A stand-in for the chart of banzaicloud/imps, with the kinds of object that it installs
version: 0.3.13
